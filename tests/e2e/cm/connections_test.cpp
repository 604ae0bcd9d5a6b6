// Connections and datagram services, with both ends in one process.

#include <gmock/gmock.h>
#include <hcasim/hcasim.h>
#include <rdma/rsocket.h>

#include "tests/e2e/cm/peer.hpp"

namespace hcasim::test {
namespace {

class Connections : public CmTest {
 protected:
  Connections() { listener_.listen({ip(), kOwnService}); }

  static SocketAddress service() { return {ip(), kOwnService}; }
  CmEvent request() const { return listener_.expect(RDMA_CM_EVENT_CONNECT_REQUEST); }

  static constexpr uint16_t kOwnService = kService + 1;
  Peer listener_;
  Peer client_;
};
HCASIM_TEST_ON_ALL_ADAPTERS(Connections);

TEST_P(Connections, CarryDataBothWaysInBothFamilies) {
  for (const std::string& address : {ip(), GetParam().ipv6}) {
    Link link(address);
    link.client.send("ping");
    EXPECT_EQ(link.server->receive(), "ping");
    link.server->send("pong");
    EXPECT_EQ(link.client.receive(), "pong");
    EXPECT_EQ(ip_of(rdma_get_peer_addr(link.server->id)), address);
    EXPECT_EQ(rdma_get_dst_port(link.server->id), rdma_get_src_port(link.client.id));
    EXPECT_EQ(ntohs(rdma_get_src_port(link.server->id)), kService);
  }
}

TEST_P(Connections, NegotiateTheQpsAttributes) {
  EXPECT_EQ(client_.set_option(RDMA_OPTION_ID_ACK_TIMEOUT, uint8_t{21}), 0);
  client_.resolve(service());
  client_.create_qp();
  rdma_conn_param asked{
      .responder_resources = 0, .initiator_depth = 4, .retry_count = 5, .rnr_retry_count = 200};
  check(rdma_connect(client_.id, &asked), "rdma_connect");

  const CmEvent event = request();
  EXPECT_EQ(event.listen_id, listener_.id);
  EXPECT_EQ(event.param.conn.qp_num, client_.id->qp->qp_num);
  EXPECT_EQ(event.param.conn.responder_resources, 4);
  EXPECT_EQ(event.param.conn.initiator_depth, 0);
  EXPECT_EQ(event.param.conn.rnr_retry_count, 7);
  Peer server(event);
  server.create_qp();
  rdma_conn_param granted{.responder_resources = 2, .rnr_retry_count = 3};
  check(rdma_accept(server.id, &granted), "rdma_accept");
  client_.expect(RDMA_CM_EVENT_ESTABLISHED);

  const ibv_qp_attr active = client_.qp_attributes();
  const ibv_qp_attr passive = server.qp_attributes();
  EXPECT_EQ(active.dest_qp_num, server.id->qp->qp_num);
  EXPECT_EQ(active.sq_psn, passive.rq_psn);
  EXPECT_EQ(passive.sq_psn, active.rq_psn);
  EXPECT_EQ(active.max_rd_atomic, 2);
  EXPECT_EQ(active.retry_cnt, 5);
  EXPECT_EQ(passive.retry_cnt, 5);
  EXPECT_EQ(active.rnr_retry, 3);
  EXPECT_EQ(passive.rnr_retry, 7);
  EXPECT_EQ(active.timeout, 21);
  EXPECT_EQ(passive.timeout, is_ethernet() ? 21 : 19);
  EXPECT_EQ(active.qp_access_flags & IBV_ACCESS_REMOTE_READ, 0);
  EXPECT_NE(passive.qp_access_flags & IBV_ACCESS_REMOTE_READ, 0);
  EXPECT_EQ(active.ah_attr.is_global, is_ethernet());
}

TEST_P(Connections, CarryPrivateDataUpToItsLimitsAndPadIt) {
  client_.resolve(service());
  client_.create_qp();
  const std::string too_much(57, 'x');
  rdma_conn_param parameters = parameters_with(too_much);
  EXPECT_EQ(error_of(rdma_connect(client_.id, &parameters)), EINVAL);
  parameters.private_data_len = 56;
  check(rdma_connect(client_.id, &parameters), "rdma_connect");
  const CmEvent event = request();
  EXPECT_EQ(event.data, too_much.substr(1));
  Peer server(event);
  server.accept("welcome");
  EXPECT_EQ(client_.expect(RDMA_CM_EVENT_ESTABLISHED).data, padded("welcome", 196));
}

TEST_P(Connections, AreRejectedWithPrivateData) {
  client_.connect(service());
  const Peer server(request());
  const std::string too_much(149, 'x');
  EXPECT_EQ(error_of(rdma_reject(server.id, too_much.data(), 149)), EINVAL);
  check(rdma_reject(server.id, "busy", 4), "rdma_reject");
  EXPECT_EQ(client_.expect(RDMA_CM_EVENT_REJECTED, kByConsumer).data, padded("busy", 148));
  EXPECT_EQ(client_.receive(), ibv_wc_status_str(IBV_WC_WR_FLUSH_ERR));
}

TEST_P(Connections, AreRejectedByAnAcceptThatFails) {
  client_.connect(service());
  Peer server(request());
  EXPECT_THROW(server.accept(std::string(197, 'x')), std::exception);
  client_.expect(RDMA_CM_EVENT_REJECTED, kByConsumer);
}

TEST_P(Connections, AreRejectedWithoutAListener) {
  const Peer only_bound;
  ASSERT_EQ(only_bound.bind(ip()), 0);
  client_.connect(ip());
  client_.expect(RDMA_CM_EVENT_REJECTED, kNoService);
}

TEST_P(Connections, AreRejectedWhenTheirListenerOrIdGoes) {
  {
    const Peer brief;
    brief.listen(ip());
    client_.connect(ip());
  }
  client_.expect(RDMA_CM_EVENT_REJECTED, kByConsumer);

  Peer second;
  second.connect(service());
  { const Peer unanswered(request()); }
  second.expect(RDMA_CM_EVENT_REJECTED, kByConsumer);
}

TEST_P(Connections, CannotBeAcceptedOnceTheClientHasGivenUp) {
  Peer().connect(service());
  Peer server(request());
  rdma_conn_param parameters = parameters_with();
  EXPECT_EQ(error_of(rdma_accept(server.id, &parameters)), EINVAL);
  EXPECT_FALSE(server.channel.has_event());
}

TEST_P(Connections, EndOnBothSidesOnlyOnceBothHaveDisconnected) {
  Link link(ip());
  check(rdma_disconnect(link.client.id), "rdma_disconnect");
  link.server->expect(RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_FALSE(link.client.channel.has_event());
  EXPECT_EQ(link.server->qp_attributes().qp_state, IBV_QPS_RTS);
  check(rdma_disconnect(link.server->id), "rdma_disconnect");
  link.client.expect(RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_EQ(error_of(rdma_disconnect(link.client.id)), 0);
}

TEST_P(Connections, EndWithAnIdThatIsDestroyed) {
  Link link(ip());
  link.server.reset();
  link.client.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST_P(Connections, NeedTheirStepsInOrder) {
  rdma_conn_param parameters = parameters_with();
  client_.resolve_address(service());
  EXPECT_EQ(error_of(rdma_connect(client_.id, &parameters)), EINVAL);
  EXPECT_EQ(error_of(rdma_accept(client_.id, &parameters)), EINVAL);
  EXPECT_EQ(error_of(rdma_reject(client_.id, nullptr, 0)), EINVAL);
  EXPECT_EQ(error_of(rdma_disconnect(client_.id)), EINVAL);
  EXPECT_EQ(error_of(rdma_listen(client_.id, 0)), EINVAL);
}

TEST_P(Connections, TakeAQpOfTheProgramsOwn) {
  client_.resolve(service());
  client_.create_qp();
  ibv_qp* const qp = std::exchange(client_.id->qp, nullptr);
  const auto move_to = [&](ibv_qp_state state) {
    ibv_qp_attr attributes{.qp_state = state};
    int mask = 0;
    if (rdma_init_qp_attr(client_.id, &attributes, &mask) != 0) return errno;
    return ibv_modify_qp(qp, &attributes, mask);
  };
  rdma_conn_param parameters = parameters_with();
  parameters.qp_num = qp->qp_num;
  ibv_ece options{.vendor_id = 0x15b3, .options = 5};
  check(rdma_set_local_ece(client_.id, &options), "rdma_set_local_ece");
  check(rdma_connect(client_.id, &parameters), "rdma_connect");
  EXPECT_EQ(move_to(IBV_QPS_RTR), EINVAL);

  Peer server(request());
  ibv_ece heard{};
  check(rdma_get_remote_ece(server.id, &heard), "rdma_get_remote_ece");
  EXPECT_EQ(heard.vendor_id, 0x15b3);
  EXPECT_EQ(heard.options, 5);
  server.accept();
  client_.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    EXPECT_EQ(move_to(state), 0);
  }
  EXPECT_FALSE(server.channel.has_event());
  check(rdma_establish(client_.id), "rdma_establish");
  server.expect(RDMA_CM_EVENT_ESTABLISHED);

  client_.id->qp = qp;
  client_.send("mine");
  EXPECT_EQ(server.receive(), "mine");
}

TEST_P(Connections, AreEstablishedEarlyByANotice) {
  client_.connect(service());
  Peer server(request());
  EXPECT_EQ(error_of(rdma_notify(server.id, IBV_EVENT_COMM_EST)), EINVAL);
  server.accept();
  EXPECT_EQ(error_of(rdma_notify(server.id, IBV_EVENT_COMM_EST)), 0);
  server.expect(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(error_of(rdma_notify(server.id, IBV_EVENT_COMM_EST)), EISCONN);
  client_.expect(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_FALSE(server.channel.has_event());
}

TEST_P(Connections, AreStaleIfTheirQpNumberComesAgain) {
  Link link(ip());
  client_.resolve(service());
  rdma_conn_param parameters = parameters_with();
  parameters.qp_num = link.client.id->qp->qp_num;
  check(rdma_connect(client_.id, &parameters), "rdma_connect");
  client_.expect(RDMA_CM_EVENT_REJECTED, kStale);
  link.client.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST_P(Connections, FindADatagramService) {
  Peer client(RDMA_PS_UDP);
  Peer listener(RDMA_PS_UDP);
  listener.listen(ip());
  client.connect(ip(), "where?");
  const CmEvent event = listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(event.data, padded("where?", 180));
  Peer server(event);
  server.accept("here");
  const CmEvent found = client.expect(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(found.data, padded("here", 136));
  EXPECT_EQ(found.param.ud.qp_num, server.id->qp->qp_num);
  EXPECT_EQ(found.param.ud.qkey, RDMA_UDP_QKEY);
  EXPECT_FALSE(server.channel.has_event());
  client.send("datagram", &found.param.ud);
  EXPECT_EQ(server.receive(), "datagram");
}

TEST_P(Connections, LearnThatADatagramServiceIsMissingOrUnwilling) {
  Peer early(RDMA_PS_UDP);
  early.connect(ip());
  early.expect(RDMA_CM_EVENT_UNREACHABLE, 1);

  Peer listener(RDMA_PS_UDP);
  listener.listen(ip());
  Peer client(RDMA_PS_UDP);
  client.connect(ip());
  const Peer server(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
  check(rdma_reject(server.id, "no", 2), "rdma_reject");
  EXPECT_EQ(client.expect(RDMA_CM_EVENT_UNREACHABLE, 2).data, padded("no", 136));
}

TEST_P(Connections, ServeRsockets) {
  SocketAddress address(ip());
  const int listener = rsocket(AF_INET, SOCK_STREAM, 0);
  const int client = rsocket(AF_INET, SOCK_STREAM, 0);
  const int refused = rsocket(AF_INET, SOCK_STREAM, 0);
  EXPECT_EQ(error_of(rconnect(refused, address.get(), sizeof(sockaddr_in))), ECONNREFUSED);
  check(rbind(listener, address.get(), sizeof(sockaddr_in)), "rbind");
  check(rlisten(listener, 1), "rlisten");
  check(rconnect(client, address.get(), sizeof(sockaddr_in)), "rconnect");
  const int server = raccept(listener, nullptr, nullptr);
  ASSERT_GE(server, 0);

  EXPECT_EQ(rsend(client, "stream", 6, 0), 6);
  std::string heard(6, '\0');
  EXPECT_EQ(rrecv(server, heard.data(), heard.size(), MSG_WAITALL), 6);
  EXPECT_EQ(heard, "stream");
  rclose(client);
  EXPECT_EQ(rrecv(server, heard.data(), heard.size(), 0), 0);
  for (const int socket : {server, refused, listener}) rclose(socket);
}

}  // namespace
}  // namespace hcasim::test

#include "abi/sysfs/layout.hpp"

#include <sys/sysinfo.h>
#include <sys/sysmacros.h>

#include <boost/endian/conversion.hpp>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/ib_user_mad.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx4-abi.h>
#include <rdma/mlx5-abi.h>
#include <rdma/rdma_user_cm.h>

#include "abi/config/user_text.hpp"
#include "abi/runtime/machine.hpp"
#include "abi/sysfs/counters.hpp"
#include "abi/sysfs/live_attributes.hpp"
#include "abi/sysfs/mounts.hpp"
#include "abi/sysfs/node.hpp"
#include "abi/sysfs/port_record.hpp"
#include "sim/base/text.hpp"

namespace hcasim::abi {
namespace {

using Kind = TreeEntry::Kind;

constexpr uint32_t kInfinibandControllerClass = 0x020700;
constexpr uint32_t kEthernetControllerClass = 0x020000;
constexpr uint16_t kSubsystemDevice = 0x0001;  // assumed

/// Adds entries below one path.
class Folder {
 public:
  Folder(TreeLayout& entries, std::string path) : entries_(entries), path_(std::move(path)) {}

  const std::string& path() const { return path_; }
  Folder operator/(std::string_view name) const { return {entries_, text("{}/{}", path_, name)}; }

  void add(Kind kind, std::string_view name, std::string content = {}) const {
    entries_.emplace((*this / name).path_, TreeEntry{kind, std::move(content)});
  }
  void line(std::string_view name, const std::string& value) const {
    add(Kind::Attribute, name, value + '\n');
  }
  void link(std::string_view name, const Folder& target) const {
    add(Kind::Link, name, target.path_);
  }

 private:
  TreeLayout& entries_;
  std::string path_;
};

Folder pci_function_of(const Folder& root, const sim::AdapterIdentity& adapter) {
  return root / text("sys/devices/pci{}/{}", kPciBus, pci_address(adapter.device_index));
}

bool is_mlx4(const sim::Profile& profile) { return profile.family == sim::Family::Mlx4; }

uint32_t pci_class(const sim::AdapterIdentity& adapter) {
  return adapter.is_ethernet() ? kEthernetControllerClass : kInfinibandControllerClass;
}

std::string guid_text(uint64_t guid) {
  return text("{:04x}:{:04x}:{:04x}:{:04x}", guid >> 48, (guid >> 32) & 0xffff,
              (guid >> 16) & 0xffff, guid & 0xffff);
}

std::string gid_text(const sim::Gid& gid) {
  return text("{}:{}", guid_text(boost::endian::load_big_u64(gid.data())),
              guid_text(boost::endian::load_big_u64(gid.data() + 8)));
}

/// The first `count` CPUs, in groups of 32 with the highest first.
std::string cpu_mask(int count) {
  std::vector<std::string> groups;
  if (count % 32 != 0) groups.push_back(text("{:x}", (1U << (count % 32)) - 1));
  groups.insert(groups.end(), count / 32, "ffffffff");
  return join(groups, ",");
}

/// The part of configuration space that any user may read.
std::string pci_header(const sim::AdapterIdentity& adapter) {
  const sim::Profile& profile = *adapter.profile;
  constexpr uint16_t kMemoryAndBusMaster = 0x0006;
  std::array<unsigned char, 64> header{};
  boost::endian::store_little_u16(&header[0x00], sim::kPciVendorId);
  boost::endian::store_little_u16(&header[0x02], profile.pci_device_id);
  boost::endian::store_little_u16(&header[0x04], kMemoryAndBusMaster);
  header[0x08] = profile.hardware_revision;
  boost::endian::store_little_u24(&header[0x09], pci_class(adapter));
  boost::endian::store_little_u16(&header[0x2c], sim::kPciVendorId);
  boost::endian::store_little_u16(&header[0x2e], kSubsystemDevice);
  return {header.begin(), header.end()};
}

/// Assumed: the slowest usual PCIe link that carries the port's rate.
void describe_pci_link(const Folder& pci, const sim::Profile& profile) {
  const uint32_t lanes = profile.link_gbps <= 64 ? 8 : 16;
  uint32_t transfers = 8;
  while (transfers * lanes < profile.link_gbps) transfers *= 2;
  for (const char* which : {"current", "max"}) {
    pci.line(text("{}_link_speed", which), text("{}.0 GT/s PCIe", transfers));
    pci.line(text("{}_link_width", which), text("{}", lanes));
  }
}

void describe_pci_function(const Folder& root, const Folder& pci, const std::string& address,
                           const sim::AdapterIdentity& adapter) {
  const sim::Profile& profile = *adapter.profile;
  const char* driver = is_mlx4(profile) ? "mlx4_core" : "mlx5_core";
  const std::string alias = text("pci:v{0:08X}d{1:08X}sv{0:08X}sd{2:08X}bc{3:02X}sc{4:02X}i00",
                                 sim::kPciVendorId, profile.pci_device_id, kSubsystemDevice,
                                 pci_class(adapter) >> 16, (pci_class(adapter) >> 8) & 0xff);
  pci.line("vendor", text("{:#06x}", sim::kPciVendorId));
  pci.line("device", text("{:#06x}", profile.pci_device_id));
  pci.line("subsystem_vendor", text("{:#06x}", sim::kPciVendorId));
  pci.line("subsystem_device", text("{:#06x}", kSubsystemDevice));
  pci.line("class", text("{:#08x}", pci_class(adapter)));
  pci.line("revision", text("{:#04x}", profile.hardware_revision));
  pci.line("modalias", alias);
  pci.line("uevent", text("DRIVER={0}\nPCI_CLASS={1:X}\nPCI_ID={2:04X}:{3:04X}\n"
                          "PCI_SUBSYS_ID={2:04X}:{4:04X}\nPCI_SLOT_NAME={5}\nMODALIAS={6}",
                          driver, pci_class(adapter), sim::kPciVendorId, profile.pci_device_id,
                          kSubsystemDevice, address, alias));
  pci.add(Kind::Attribute, "config", pci_header(adapter));
  pci.line("enable", "1");
  pci.line("irq", "0");
  // Six base address registers and the ROM, none of which can be mapped from here.
  pci.line("resource", join(std::vector(7, text("{0:#018x} {0:#018x} {0:#018x}", 0)), "\n"));
  describe_pci_link(pci, profile);

  const int cpus = get_nprocs_conf();
  pci.line("numa_node", "-1");
  pci.line("local_cpus", cpu_mask(cpus));
  pci.line("local_cpulist", cpus > 1 ? text("0-{}", cpus - 1) : "0");

  const Folder bus = root / "sys/bus/pci";
  pci.link("subsystem", bus);
  pci.link("driver", bus / "drivers" / driver);
  (bus / "drivers" / driver).link(address, pci);
  (bus / "devices").link(address, pci);
}

void describe_gids(const Folder& port, const sim::AdapterIdentity& adapter) {
  // Where there is no type or net device, Linux has a file that cannot be read.
  port.add(Kind::Directory, "gid_attrs/ndevs");
  for (uint32_t i = 0; i < adapter.gid_table_length(); ++i) {
    port.line(text("gids/{}", i), gid_text(adapter.gid(i)));
    const std::optional<sim::GidEntry> entry = adapter.gid_entry(i);
    if (!entry) continue;
    port.line(text("gid_attrs/types/{}", i),
              entry->type == sim::GidType::RoceV2 ? "RoCE v2" : "IB/RoCE v1");
    if (adapter.is_ethernet()) port.line(text("gid_attrs/ndevs/{}", i), adapter.net_device);
  }
}

void describe_port(const Folder& port, const sim::AdapterIdentity& adapter) {
  const sim::Profile& profile = *adapter.profile;
  const bool is_ethernet = adapter.is_ethernet();
  port.line("link_layer", is_ethernet ? "Ethernet" : "InfiniBand");
  port.line("rate", text("{} Gb/sec (4X {})", profile.link_gbps, profile.link_name));
  port.line("lid", text("{:#x}", is_ethernet ? 0 : adapter.lid));
  port.line("lid_mask_count", "0");
  port.line("sm_lid", text("{:#x}", is_ethernet ? 0 : sim::kSubnetManagerLid));
  port.line("sm_sl", "0");
  // ibv_query_port adds a flag that the port itself does not have.
  port.line("cap_mask", text("{:#010x}", is_ethernet ? sim::kEthernetPortCapabilities &
                                                           ~IB_UVERBS_PCF_IP_BASED_GIDS
                                                     : sim::kPortCapabilities));
  describe_gids(port, adapter);
  for (const std::string& counter : counter_files(profile)) port.line(counter, "0");
  for (uint32_t i = 0; i < adapter.pkey_table_length(); ++i) {
    port.line(text("pkeys/{}", i), text("{:#06x}", i == 0 ? sim::kDefaultPkey : 0));
  }
}

void describe_cm(const Folder& root) {
  const std::string name = Node{Node::Kind::Cm}.name();
  const Folder device = root / "sys/class/misc" / name;
  device.line("abi_version", text("{}", RDMA_USER_CM_ABI_VERSION));
  device.line("dev", text("{}:{}", kCmMajor, kCmMinor));
  (root / kNodeDirectory.substr(1)).add(Kind::DeviceNode, name);
}

/// Makes the directory of a device of the class `class_name` below `pci`, and links the three.
Folder add_class_device(const Folder& root, const Folder& pci, std::string_view class_name,
                        std::string_view name) {
  const Folder of_class = root / "sys/class" / class_name;
  Folder device = pci / class_name / name;
  of_class.link(name, device);
  device.link("subsystem", of_class);
  device.link("device", pci);
  return device;
}

std::string hardware_address_text(const std::vector<uint8_t>& address) {
  std::string shown;
  for (const uint8_t byte : address) shown += text("{}{:02x}", shown.empty() ? "" : ":", byte);
  return shown;
}

void describe_interface(const Folder& device, const Interface& interface) {
  const std::vector<uint8_t> address = interface.hardware_address();
  device.line("ifindex", text("{}", interface.index()));
  device.line("iflink", text("{}", interface.index()));
  device.line("type", text("{}", interface.type()));
  const int port = interface.adapter.port_number - sim::kPortNumber;
  // IPoIB also keeps the older way to tell ports apart.
  device.line("dev_id", text("{:#x}", interface.adapter.is_ethernet() ? 0 : port));
  device.line("dev_port", text("{}", port));
  device.line("addr_len", text("{}", address.size()));
  device.line("address", hardware_address_text(address));
  device.line("broadcast", hardware_address_text(interface.broadcast_address()));
  device.line("uevent", text("INTERFACE={}\nIFINDEX={}", interface.name(), interface.index()));
  if (interface.adapter.is_ethernet()) return;
  device.line("mode", "datagram");
  device.line("pkey", text("{:#06x}", sim::kDefaultPkey));
}

void describe_adapter(const Folder& device, std::string_view host,
                      const sim::AdapterIdentity& adapter) {
  const sim::Profile& profile = *adapter.profile;
  const auto [release, update, build] = profile.firmware;
  device.line("fw_ver", text("{}.{}.{:0{}}", release, update, build, is_mlx4(profile) ? 1 : 4));
  device.line("node_type", "1: CA");
  device.line("node_guid", guid_text(adapter.node_guid));
  device.line("sys_image_guid", guid_text(adapter.node_guid));
  device.line("node_desc", node_description(host, adapter));
  device.line("board_id", std::string(profile.board_id));
  device.line("hca_type", text("MT{}", profile.pci_device_id));
  device.line("hw_rev", text("{:x}", profile.hardware_revision));
  device.line("uevent", text("NAME={}", adapter.name));
}

/// Returns its directory.
Folder describe_node(const Folder& root, const Folder& pci, std::string_view class_name,
                     const Node& node, const sim::AdapterIdentity& adapter) {
  const std::string name = node.name();
  const dev_t number = node.number();
  const std::string number_text = text("{}:{}", major(number), minor(number));

  Folder device = add_class_device(root, pci, class_name, name);
  device.line("ibdev", adapter.name);
  device.line("dev", number_text);
  device.line("uevent", text("MAJOR={}\nMINOR={}\nDEVNAME=infiniband/{}", major(number),
                             minor(number), name));
  (root / "sys/dev/char").link(number_text, device);

  const Folder nodes = root / kNodeDirectory.substr(1);
  nodes.add(Kind::DeviceNode, name);
  (root / "dev/char").link(number_text, nodes / name);
  return device;
}

void describe_nodes(const Folder& root, const Folder& pci, size_t index,
                    const sim::AdapterIdentity& adapter) {
  const int abi =
      is_mlx4(*adapter.profile) ? MLX4_IB_UVERBS_ABI_VERSION : MLX5_IB_UVERBS_ABI_VERSION;
  if (adapter.is_first_port()) {
    describe_node(root, pci, "infiniband_verbs", {Node::Kind::Uverbs, index}, adapter)
        .line("abi_version", text("{}", abi));
  }
  for (const Node::Kind kind : {Node::Kind::Umad, Node::Kind::Issm}) {
    if (kind == Node::Kind::Issm && adapter.is_ethernet()) continue;
    describe_node(root, pci, "infiniband_mad", {kind, index}, adapter)
        .line("port", text("{}", adapter.port_number));
  }
}

}  // namespace

TreeLayout describe_host(std::string_view host, std::span<const Interface> interfaces) {
  TreeLayout entries;
  const Folder root(entries, "");
  root.line("sys/class/infiniband_verbs/abi_version", text("{}", IB_USER_VERBS_ABI_VERSION));
  root.line("sys/class/infiniband_mad/abi_version", text("{}", IB_USER_MAD_ABI_VERSION));
  for (size_t index = 0; index < interfaces.size(); ++index) {
    const Interface& interface = interfaces[index];
    const sim::AdapterIdentity& adapter = interface.adapter;
    const Folder pci = pci_function_of(root, adapter);
    if (adapter.is_first_port()) {
      describe_pci_function(root, pci, pci_address(adapter.device_index), adapter);
      describe_adapter(add_class_device(root, pci, "infiniband", adapter.name), host, adapter);
    }
    describe_nodes(root, pci, index, adapter);
    describe_interface(add_class_device(root, pci, "net", interface.name()), interface);
    for (const auto& [path, value] : live_attributes(interface, true)) pci.line(path, value);
  }
  describe_cm(root);
  return entries;
}

TreeLayout describe_ports(std::span<const sim::AdapterIdentity> adapters) {
  TreeLayout entries;
  for (const sim::AdapterIdentity& adapter : adapters) {
    const std::string port = text("infiniband/{}/ports/{}", adapter.name, adapter.port_number);
    describe_port(pci_function_of(Folder(entries, ""), adapter) / port, adapter);
  }
  return entries;
}

}  // namespace hcasim::abi

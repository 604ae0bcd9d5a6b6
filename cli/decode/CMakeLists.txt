add_library(hcasim_decode STATIC
  cqe.cpp decode.cpp dump.cpp plain_text.cpp row.cpp syndromes.cpp wqe.cpp)
target_link_libraries(hcasim_decode PUBLIC hcasim_config hcasim_sim)

cmake_minimum_required(VERSION 3.22)
project(hcasim VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "A software model of mlx5 and mlx4 RDMA adapters")

include(cmake/Settings.cmake)

add_subdirectory(sim)

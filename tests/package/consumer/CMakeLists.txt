# A user's project in one language, which takes normkit from its source or from an installation.
cmake_minimum_required(VERSION 3.24)
project(consumer LANGUAGES ${LANGUAGE})

if(NORMKIT_SOURCE)
  add_subdirectory(${NORMKIT_SOURCE} normkit)
else()
  find_package(normkit 0.1 REQUIRED)
endif()

add_executable(consumer ${EXAMPLE})
target_link_libraries(consumer PRIVATE normkit::normkit)

# A static normkit must fit into a shared object too.
add_library(plugin MODULE ${EXAMPLE})
target_link_libraries(plugin PRIVATE normkit::normkit)

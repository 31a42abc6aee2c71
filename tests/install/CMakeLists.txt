# A user's project. With REPOSITORY it fetches and builds Borax; otherwise it finds an installed one.
cmake_minimum_required(VERSION 3.22)
project(user LANGUAGES C)

if(REPOSITORY)
    include(FetchContent)
    FetchContent_Declare(borax GIT_REPOSITORY ${REPOSITORY} GIT_TAG ${COMMIT})
    FetchContent_MakeAvailable(borax)
else()
    find_package(borax 1.0 REQUIRED COMPONENTS static)
    add_executable(static_user user.c)
    target_link_libraries(static_user PRIVATE borax::static)
endif()

add_executable(user user.c)
target_link_libraries(user PRIVATE borax::borax)

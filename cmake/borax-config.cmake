# find_package(borax) gives borax::borax, the shared library.
# find_package(borax COMPONENTS static) also gives borax::static, which needs its dependencies' -dev packages.
include(${CMAKE_CURRENT_LIST_DIR}/borax-shared.cmake)

foreach(borax_component IN LISTS borax_FIND_COMPONENTS)
    if(borax_component STREQUAL "static")
        include(CMakeFindDependencyMacro)
        enable_language(C)
        find_dependency(Threads)
        find_dependency(OpenMP COMPONENTS C)
        include(${CMAKE_CURRENT_LIST_DIR}/borax-static.cmake)
        set(borax_static_FOUND TRUE)
    elseif(borax_FIND_REQUIRED_${borax_component})
        set(borax_FOUND FALSE)
        set(borax_NOT_FOUND_MESSAGE "Borax has no component '${borax_component}'")
    endif()
endforeach()

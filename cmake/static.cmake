# libborax.a, which brings the libraries that it needs to whatever links it.
get_target_property(dependencies borax_objects LINK_LIBRARIES)
# An archive must come before those that it needs, as libpng before zlib, and the later folders need the earlier.
list(REVERSE dependencies)
add_library(borax_static STATIC $<TARGET_OBJECTS:borax_objects>)
target_link_libraries(borax_static PRIVATE ${dependencies})
target_include_directories(borax_static PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(borax_static PROPERTIES OUTPUT_NAME borax EXPORT_NAME static)
add_dependencies(borax_programs borax_static)

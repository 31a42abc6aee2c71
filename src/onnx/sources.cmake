# The importer's parser is generated from the schema that the system's ONNX package installs.
option(BORAX_WITH_ONNX "Import ONNX models, if protobuf-c and ONNX's schema are installed" ${BORAX_ALL_PARTS})
set(BORAX_HAVE_ONNX 0)
if(BORAX_WITH_ONNX)
    find_file(BORAX_ONNX_SCHEMA onnx/onnx.proto CMAKE_FIND_ROOT_PATH_BOTH)
    find_program(BORAX_PROTOC protoc-c)
    if(BORAX_ONNX_SCHEMA AND BORAX_PROTOC)
        borax_optional_library(PROTOBUF_C PACKAGE libprotobuf-c-dev HEADER protobuf-c/protobuf-c.h
                               LIBRARY protobuf-c)
        set(BORAX_HAVE_ONNX ${BORAX_HAVE_PROTOBUF_C})
    else()
        message(STATUS "Building without ONNX: install libonnx-dev, protobuf-c-compiler and libprotobuf-c-dev to get it")
    endif()
endif()
borax_record_part(ONNX ${BORAX_HAVE_ONNX})

if(NOT BORAX_HAVE_ONNX)
    borax_add_sources(src/onnx/absent/*.c)
    return()
endif()

# Generated while configuring, so that linters find the header without a build.
set(generated ${PROJECT_BINARY_DIR}/generated)
if(NOT EXISTS ${generated}/onnx.pb-c.c OR ${BORAX_ONNX_SCHEMA} IS_NEWER_THAN ${generated}/onnx.pb-c.c)
    cmake_path(GET BORAX_ONNX_SCHEMA PARENT_PATH schema_folder)
    file(MAKE_DIRECTORY ${generated})
    execute_process(COMMAND ${BORAX_PROTOC} --c_out=${generated} --proto_path=${schema_folder} onnx.proto
                    COMMAND_ERROR_IS_FATAL ANY)
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${BORAX_ONNX_SCHEMA})
target_sources(borax_objects PRIVATE ${generated}/onnx.pb-c.c)
borax_add_sources(src/onnx/*.c src/onnx/operators/*.c src/onnx/export/*.c)

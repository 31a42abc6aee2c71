# Adds the files that match the patterns, relative to the project's root, to the library.
function(borax_add_sources)
    list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
    file(GLOB files CONFIGURE_DEPENDS ${ARGN})
    target_sources(borax_objects PRIVATE ${files})
endfunction()

# Sets BORAX_HAVE_<name> to 0 or 1, for CMake and in parts.h. Being in a header rather than on the command line, a
# switch recompiles only the files that ask.
macro(borax_record_part name found)
    set(BORAX_HAVE_${name} ${found})
    set_property(GLOBAL APPEND_STRING PROPERTY BORAX_PARTS "#define BORAX_HAVE_${name} ${found}\n")
endmacro()

function(borax_write_parts)
    get_property(parts GLOBAL PROPERTY BORAX_PARTS)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/parts.h
         CONTENT "/* The optional parts of this build. Written by CMake. */\n${parts}")
endfunction()

# The name by which a shared library is loaded. OpenBLAS's is not the start of its file's name, so objdump is asked.
function(borax_soname_of library result)
    execute_process(COMMAND ${CMAKE_OBJDUMP} --private-headers ${library} OUTPUT_VARIABLE headers ERROR_QUIET)
    cmake_path(GET library FILENAME soname)
    if(headers MATCHES "SONAME +([^\n]+)")
        set(soname ${CMAKE_MATCH_1})
    endif()
    set(${result} ${soname} PARENT_SCOPE)
endfunction()

# Looks for a library, sets `found` to 0 or 1 and `advice` to what would make it 1, and links it. With LOAD_ON_USE
# the code calls dlopen instead, on the name that parts.h gives as BORAX_<name>_SONAME. BORAX_<name>_PATH is that
# name in the folder where the library was found.
macro(borax_use_library name)
    find_path(BORAX_${name}_INCLUDE_DIR ${arg_HEADER} HINTS ${arg_HINTS} PATH_SUFFIXES ${arg_SUBFOLDERS})
    find_library(BORAX_${name}_LIBRARY NAMES ${arg_LIBRARY} HINTS ${arg_HINTS})
    set(found 0)
    set(advice "install ${arg_PACKAGE} to get it")
    if(BORAX_${name}_INCLUDE_DIR AND BORAX_${name}_LIBRARY)
        set(found 1)
    endif()
    if(found AND arg_DECLARES)
        file(STRINGS ${BORAX_${name}_INCLUDE_DIR}/${arg_HEADER} declaration REGEX ${arg_DECLARES} LIMIT_COUNT 1)
        if(NOT declaration)
            set(found 0)
            set(advice "the installed ${arg_PACKAGE} is too old, since it lacks ${arg_DECLARES}")
        endif()
    endif()
    if(found)
        target_include_directories(borax_objects SYSTEM PUBLIC ${BORAX_${name}_INCLUDE_DIR})
        if(arg_LOAD_ON_USE)
            borax_soname_of(${BORAX_${name}_LIBRARY} soname)
            cmake_path(REPLACE_FILENAME BORAX_${name}_LIBRARY ${soname} OUTPUT_VARIABLE path)
            set_property(GLOBAL APPEND_STRING PROPERTY BORAX_PARTS "#define BORAX_${name}_SONAME \"${soname}\"\n")
            set_property(GLOBAL APPEND_STRING PROPERTY BORAX_PARTS "#define BORAX_${name}_PATH \"${path}\"\n")
            set(BORAX_${name}_SONAME ${soname} PARENT_SCOPE)
        else()
            target_link_libraries(borax_objects PUBLIC ${BORAX_${name}_LIBRARY})
        endif()
    endif()
endmacro()

#   borax_required_library(ZLIB PACKAGE zlib1g-dev HEADER zlib.h LIBRARY z)
function(borax_required_library name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "PACKAGE;HEADER" "LIBRARY")
    borax_use_library(${name})
    if(NOT found)
        message(SEND_ERROR "Borax needs lib${arg_LIBRARY} and ${arg_HEADER}: install ${arg_PACKAGE}")
    endif()
endfunction()

# Declares the option BORAX_WITH_<name>, and records whether the part is built.
#   borax_optional_library(PNG PACKAGE libpng-dev HEADER png.h LIBRARY png [LOAD_ON_USE] [HINTS folder...]
#                          [SUBFOLDERS of_the_header...] [DECLARES a_function_that_old_releases_lack])
function(borax_optional_library name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "LOAD_ON_USE" "PACKAGE;HEADER;DECLARES" "LIBRARY;HINTS;SUBFOLDERS")
    option(BORAX_WITH_${name} "Use ${arg_PACKAGE} if it is installed" ${BORAX_ALL_PARTS})
    set(found 0)
    if(BORAX_WITH_${name} AND BORAX_STATIC AND arg_LOAD_ON_USE)
        message(STATUS "Building without ${name}: a static program cannot open it")
    elseif(BORAX_WITH_${name})
        borax_use_library(${name})
        if(NOT found)
            message(STATUS "Building without ${name}: ${advice}")
        endif()
    endif()
    borax_record_part(${name} ${found})
    set(BORAX_HAVE_${name} ${found} PARENT_SCOPE)
endfunction()

# Adds `const char <symbol>[]` to a target: the text of a file, terminated, and rebuilt when the file changes.
function(borax_embed_text target symbol file)
    set(output ${PROJECT_BINARY_DIR}/embedded/${symbol}.c)
    set(script ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
    add_custom_command(OUTPUT ${output}
                       COMMAND ${CMAKE_COMMAND} -DINPUT=${PROJECT_SOURCE_DIR}/${file} -DOUTPUT=${output}
                               -DSYMBOL=${symbol} -P ${script}
                       DEPENDS ${PROJECT_SOURCE_DIR}/${file} ${script}
                       COMMENT "Embedding ${file}" VERBATIM)
    target_sources(${target} PRIVATE ${output})
endfunction()

# A program that uses the public headers only, built at the top of the build folder.
function(borax_add_program target output_name)
    add_executable(${target} ${ARGN})
    target_link_libraries(${target} PRIVATE borax m)
    target_link_options(${target} PRIVATE $<$<BOOL:${BORAX_STATIC}>:-static>)
    add_dependencies(borax_programs ${target})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${output_name}
                                               RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()

# For a target that is installed. CMake would otherwise pad its RUNPATH with colons, to have room to rewrite it
# when installing, and the loader takes each empty entry for the current folder.
function(borax_link_as_installed target)
    set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON ${ARGN})
endfunction()

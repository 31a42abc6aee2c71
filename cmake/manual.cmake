# Writes OUTPUT, the man page, from the help that PROGRAM prints, so that the two cannot disagree.

# Sets `help` to what `PROGRAM ARGN --help` prints, and `block` to the same as a literal block of roff.
function(read_help)
    execute_process(COMMAND ${PROGRAM} ${ARGN} --help OUTPUT_VARIABLE text OUTPUT_STRIP_TRAILING_WHITESPACE
                    COMMAND_ERROR_IS_FATAL ANY)
    set(help "${text}" PARENT_SCOPE)
    string(REPLACE "\\" "\\e" text "${text}")
    string(REPLACE "-" "\\-" text "${text}")
    string(REPLACE "\n" "\n\\&" text "${text}")
    set(block ".nf\n\\&${text}\n.fi" PARENT_SCOPE)
endfunction()

read_help()
set(overview "${block}")
string(REGEX MATCH "[Cc]ommands:(\n  [^\n]*)+" table "${help}")
string(REGEX MATCHALL "\n  [a-z]+" names "${table}")
if(NOT names)
    message(FATAL_ERROR "${PROGRAM} --help has no list of commands")
endif()

set(commands "")
foreach(name ${names})
    string(STRIP "${name}" name)
    read_help(${name})
    string(APPEND commands ".SS borax ${name}\n${block}\n")
endforeach()
string(STRIP "${commands}" commands)
configure_file(${CMAKE_CURRENT_LIST_DIR}/borax.1.in ${OUTPUT} @ONLY)

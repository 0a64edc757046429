# Each line of misuse.cpp that ends in "// refused" must draw a diagnostic, and no other line may.
set(source ${CMAKE_CURRENT_LIST_DIR}/misuse.cpp)
list(TRANSFORM FMT_INCLUDE PREPEND -I)
execute_process(
  COMMAND ${COMPILER} -std=c++20 -Wall -Wextra -fsyntax-only -I${INCLUDE} ${FMT_INCLUDE} ${source}
  ERROR_VARIABLE diagnostics)

file(STRINGS ${source} lines)
set(number 0)
foreach(line IN LISTS lines)
  math(EXPR number "${number} + 1")
  string(REGEX MATCH "misuse.cpp:${number}:[0-9]+: (error|warning)" found "${diagnostics}")
  if(line MATCHES "// refused$" AND NOT found)
    message(SEND_ERROR "line ${number} compiles quietly: ${line}")
  elseif(found AND NOT line MATCHES "// refused$")
    message(SEND_ERROR "line ${number} should compile quietly: ${line}\n${diagnostics}")
  endif()
endforeach()

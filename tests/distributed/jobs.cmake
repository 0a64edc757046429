# Runs whole jobs of three ranks. Each must end by itself, and print each of the given texts.

function(check_job fault succeeds)
  execute_process(COMMAND ${MPIEXEC} -n 3 ${JOB} ${fault}
    TIMEOUT 120 RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if(NOT status MATCHES "^[0-9]+$" OR (succeeds AND status) OR (NOT succeeds AND NOT status))
    message(SEND_ERROR "${fault}: the job ended with ${status}\n${output}")
  endif()
  foreach(text IN LISTS ARGN)
    if(NOT output MATCHES "${text}")
      message(SEND_ERROR "${fault}: the job did not print ${text}\n${output}")
    endif()
  endforeach()
endfunction()

check_job(none TRUE "trained")
check_job(host TRUE "trained")
check_job(thread FALSE "only the thread that started it")
check_job(label FALSE "target.0. is 255" "rank 1 has left the group with an exception")
check_job(early FALSE "rank 1 has left the group" "take as many steps")
check_job(exit FALSE "rank 1 has left the group")
check_job(stuck FALSE "has not answered in 5 s")
check_job(killed FALSE "signal 9")

# Installs BUILD and then moves it to PREFIX, which breaks any file that names where it was put.
file(REMOVE_RECURSE ${PREFIX} ${PREFIX}-before-moving)
execute_process(
  COMMAND ${CMAKE_COMMAND} --install ${BUILD} --component normkit --prefix ${PREFIX}-before-moving
  COMMAND_ERROR_IS_FATAL ANY)
file(RENAME ${PREFIX}-before-moving ${PREFIX})

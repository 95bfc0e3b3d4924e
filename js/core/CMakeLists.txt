# The WebAssembly module. It has no JavaScript of Emscripten's: src/core.ts instantiates it.
add_executable(normkit_wasm
  arena.cpp arguments.cpp backend.cpp call.cpp exports.cpp onnx.cpp operators.cpp recording.cpp)
normkit_compile_options(normkit_wasm)
target_include_directories(normkit_wasm PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(normkit_wasm PRIVATE normkit::normkit)
set_target_properties(normkit_wasm PROPERTIES OUTPUT_NAME normkit SUFFIX .wasm)
target_link_options(normkit_wasm PRIVATE
  # -Oz also makes the module compress better than -Os does.
  -Oz -fwasm-exceptions -msimd128 --no-entry -sSTANDALONE_WASM -sALLOW_MEMORY_GROWTH
  -sMAXIMUM_MEMORY=4GB -sINITIAL_MEMORY=2MB -sSTACK_SIZE=512KB -sFILESYSTEM=0
  # Binaryen would merge the kernels into functions so large that engines spill their registers.
  -sBINARYEN_EXTRA_PASSES=--one-caller-inline-max-function-size=400)

# The library spool::segment is what a trained model needs. The program adds all that trains one. It
# links the library's objects, since a shared library exports only the public API.
function(segment_add_objects target)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  # Only the files that loop over pixels repay the time that it takes to optimise them.
  set(hot ${sources})
  list(FILTER hot INCLUDE REGEX
    "/(classes|geometry|resampling|respacing|input|levels|hash|mask|regions|sample|store|sampler|symmetry|scores|predict|raster|drawing|slices)\\.cpp$")
  list(REMOVE_ITEM sources ${hot})
  spool_unite(hot hot)
  spool_unite(sources cold)
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O0)
  add_library(${target} OBJECT ${hot} ${sources})
  spool_set_library_flags(${target})
  target_include_directories(${target} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${target} PUBLIC spool::vision nlohmann_json::nlohmann_json)
endfunction()

segment_add_objects(segment_model model/*.cpp)
spool_add_library(spool_segment segment $<TARGET_OBJECTS:segment_model>)
target_link_libraries(spool_segment PUBLIC spool::vision)

if(NOT SPOOL_EXAMPLES)
  return()
endif()
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT UTF8PROC_INCLUDE_DIR OR NOT UTF8PROC_LIBRARY OR NOT XXHASH_INCLUDE_DIR)
  message(WARNING "The segment program is left out: it needs utf8proc and xxHash")
  return()
endif()

segment_add_objects(segment_tools data/*.cpp training/*.cpp report/*.cpp)
target_include_directories(segment_tools SYSTEM PRIVATE ${UTF8PROC_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
target_link_libraries(segment_tools PUBLIC ${UTF8PROC_LIBRARY})
if(SPOOL_HAS_DISTRIBUTED)
  target_link_libraries(segment_tools PRIVATE spool::distributed)
  target_compile_definitions(segment_tools PRIVATE SEGMENT_HAS_MPI)
endif()

segment_add_objects(segment_commands commands/*.cpp)
target_link_libraries(segment_commands PRIVATE CLI11::CLI11)

add_executable(segment)
spool_set_flags(segment)
target_link_libraries(segment PRIVATE segment_commands segment_tools segment_model)

if(SPOOL_HAS_ONNX)
  segment_add_objects(segment_export export/*.cpp)
  target_link_libraries(segment PRIVATE segment_export spool::onnx)
  target_compile_definitions(segment_commands PRIVATE SEGMENT_HAS_ONNX)
endif()

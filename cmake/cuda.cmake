# Finds the CUDA Toolkit and cuDNN, and sets SPOOL_HAS_CUDA if the backend is to be built with nvcc.

set(SPOOL_HAS_CUDA OFF)
if(NOT SPOOL_CUDA AND NOT (SPOOL_TESTS AND SPOOL_CUDA_EMULATOR))
  return()
endif()

find_package(CUDAToolkit 12 QUIET)
if(CUDAToolkit_FOUND)
  # Python's packages of both libraries have only the file with the version in its name.
  get_filename_component(own_folder "${CUDA_cublas_LIBRARY}" DIRECTORY)
  set(hints ${CUDAToolkit_INCLUDE_DIRS} ${own_folder} ${CUDAToolkit_LIBRARY_DIR} ${CUBLAS_ROOT})
  find_path(CUBLAS_INCLUDE_DIR cublas_v2.h HINTS ${hints} PATH_SUFFIXES include)
  find_library(CUBLAS_LIBRARY NAMES cublas libcublas.so.${CUDAToolkit_VERSION_MAJOR} NAMES_PER_DIR
    HINTS ${hints} PATH_SUFFIXES lib)
  list(PREPEND hints ${CUDNN_ROOT} $ENV{CUDNN_ROOT})
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${hints} PATH_SUFFIXES include)
  find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 NAMES_PER_DIR HINTS ${hints} PATH_SUFFIXES lib)
endif()

if(CUDAToolkit_FOUND AND CUBLAS_INCLUDE_DIR AND CUBLAS_LIBRARY)
  set(SPOOL_HAS_CUDA_TOOLKIT ON)
  cmake_path(GET CUBLAS_LIBRARY PARENT_PATH cublas_folder)
  set(SPOOL_CUDA_DEFINITIONS SPOOL_CUBLAS_FOLDER="${cublas_folder}")
  set(SPOOL_CUDA_INCLUDES ${CUDAToolkit_INCLUDE_DIRS} ${CUBLAS_INCLUDE_DIR})
  if(CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY)
    set(SPOOL_HAS_CUDNN ON)
    cmake_path(GET CUDNN_LIBRARY PARENT_PATH cudnn_folder)
    list(APPEND SPOOL_CUDA_DEFINITIONS SPOOL_CUDNN_FOLDER="${cudnn_folder}")
    list(APPEND SPOOL_CUDA_INCLUDES ${CUDNN_INCLUDE_DIR})
  endif()
endif()

if(SPOOL_CUDA AND SPOOL_HAS_CUDA_TOOLKIT AND CUDAToolkit_NVCC_EXECUTABLE)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "The CUDA compiler")
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # This machine's GPUs; or with none, the H100, whose PTX later ones can run too.
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
      OUTPUT_VARIABLE capabilities ERROR_QUIET)
    string(REGEX MATCHALL "[0-9]+\\.[0-9]\n" architectures "${capabilities}")
    list(TRANSFORM architectures REPLACE "[.\n]" "")
    list(REMOVE_DUPLICATES architectures)
    if(NOT architectures)
      set(architectures 90)
    endif()
    set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "The GPUs to compile for")
  endif()
  # A toolkit may refuse this compiler or this GPU. The rest of Spool should then still build.
  list(GET CMAKE_CUDA_ARCHITECTURES 0 probed)
  string(REGEX REPLACE "^([0-9]+).*" "sm_\\1" probed "${probed}")
  if(NOT DEFINED CMAKE_CUDA_HOST_COMPILER AND NOT DEFINED ENV{CUDAHOSTCXX})
    set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
  elseif(DEFINED ENV{CUDAHOSTCXX})
    set(CMAKE_CUDA_HOST_COMPILER $ENV{CUDAHOSTCXX})
  endif()
  execute_process(
    COMMAND ${CMAKE_CUDA_COMPILER} -ccbin ${CMAKE_CUDA_HOST_COMPILER} -std=c++20 -arch=${probed}
      -x cu -c /dev/null -o ${PROJECT_BINARY_DIR}/nvcc-probe.o
    RESULT_VARIABLE refused OUTPUT_QUIET ERROR_VARIABLE complaint)
  if(refused)
    message(WARNING "nvcc does not work here, so Spool is built without CUDA:\n${complaint}")
  else()
    set(CMAKE_CUDA_RUNTIME_LIBRARY None) # It is linked by name, which an installed Spool can repeat.
    enable_language(CUDA)
    # CMake knows nvcc's flag for C++20 only from 3.25.2.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
    set(SPOOL_HAS_CUDA ON)
  endif()
endif()

if(SPOOL_CUDA AND NOT SPOOL_CUDA STREQUAL "AUTO" AND NOT SPOOL_HAS_CUDA)
  message(FATAL_ERROR "SPOOL_CUDA is ${SPOOL_CUDA}, but there is no working CUDA Toolkit 12 or later with cuBLAS.")
endif()

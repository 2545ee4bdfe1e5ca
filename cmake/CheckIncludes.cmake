# cmake -DRULES=<file> -DROOT=<src/sunward> -P CheckIncludes.cmake
#
# Fails if a file includes a header of a layer that its own does not use. Layers.cmake writes the
# rules: `layers`, and for each layer its folder, its public headers and all that it may use.

cmake_minimum_required(VERSION 3.25)
include(${RULES})

foreach(layer IN LISTS layers)
  file(GLOB_RECURSE ${layer}_files RELATIVE ${ROOT} ${ROOT}/${${layer}_folder}/*.h
       ${ROOT}/${${layer}_folder}/*.cpp)
  foreach(file IN LISTS ${layer}_files ${layer}_public)
    set(owner_${file} ${layer})
  endforeach()
endforeach()

foreach(layer IN LISTS layers)
  foreach(file IN LISTS ${layer}_files ${layer}_public)
    file(STRINGS ${ROOT}/${file} lines REGEX "^ *# *include *[\"<](sunward|\\.\\.)/")
    foreach(line IN LISTS lines)
      string(REGEX REPLACE ".*[\"<](sunward/)?([^\">]*)[\">].*" "\\2" header "${line}")
      if(NOT "${owner_${header}}" IN_LIST ${layer}_may_use)
        message(SEND_ERROR "${file} includes ${header}, which the layer ${layer} does not use")
      elseif(file IN_LIST ${layer}_public AND header MATCHES /)
        message(SEND_ERROR "${file} is installed, and includes ${header}, which is not")
      endif()
    endforeach()
  endforeach()
endforeach()

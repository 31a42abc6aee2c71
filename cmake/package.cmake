# `cpack` in the build folder makes a .deb. It needs dpkg-dev and file.
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Borax authors" CACHE STRING "The package's maintainer")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "Arrays, gradients, layers and pretrained vision models: the library, its
headers and the borax command. NVIDIA's libraries are used where installed.")

# dpkg-shlibdeps finds what is linked. It cannot see what is opened at run time, nor which OpenBLAS is meant.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(needs "")
if(BORAX_HAVE_CURL)
    list(APPEND needs libcurl4 ca-certificates)
endif()
if(BORAX_HAVE_HEIF)
    list(APPEND needs libheif1)
    set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libheif-plugin-libde265 | libheif1 (<< 1.16)")
endif()
if(BORAX_HAVE_OPENBLAS AND BORAX_OPENBLAS_LIBRARY MATCHES "openblas-openmp")
    list(APPEND needs libopenblas0-openmp)
endif()
list(JOIN needs ", " CPACK_DEBIAN_PACKAGE_DEPENDS)

file(WRITE ${PROJECT_BINARY_DIR}/debian/triggers "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/debian/triggers)

include(CPack)

# `cpack` in the build folder makes borax_*.deb and, if MPI was found, borax-mpi_*.deb. It needs dpkg-dev and file.
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Borax authors" CACHE STRING "The package's maintainer")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_ALL main)
set(CPACK_DEBIAN_MAIN_PACKAGE_NAME borax)
set(CPACK_DEBIAN_MAIN_DESCRIPTION
    "Arrays, gradients, layers and pretrained vision models: the library, its
headers and the borax command. NVIDIA's libraries are used where installed.")

# dpkg-shlibdeps finds what is linked. It cannot see what is opened at run time.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(needs "")
if(BORAX_HAVE_CURL)
    list(APPEND needs libcurl4 ca-certificates)
endif()
foreach(part ZIP TIFF ONEDNN)
    if(BORAX_HAVE_${part})
        string(REPLACE ".so." "" package ${BORAX_${part}_SONAME})
        list(APPEND needs ${package})
    endif()
endforeach()
if(BORAX_HAVE_HEIF)
    list(APPEND needs libheif1)
    set(CPACK_DEBIAN_MAIN_PACKAGE_RECOMMENDS 
        "libheif-plugin-libde265 | libheif1 (<< 1.16), libheif-plugin-dav1d | libheif1 (<< 1.16)")
endif()
if(BORAX_HAVE_FONTCONFIG AND BORAX_HAVE_FREETYPE)
    list(APPEND suggestions libfontconfig1 libfreetype6)
endif()
if(BORAX_HAVE_OPENBLAS)
    list(APPEND needs libopenblas0-openmp)
endif()
list(JOIN needs ", " CPACK_DEBIAN_MAIN_PACKAGE_DEPENDS)

# MPI brings dozens of packages with it, which a single machine does not need.
if(BORAX_HAVE_MPI)
    list(APPEND CPACK_COMPONENTS_ALL mpi)
    list(APPEND suggestions borax-mpi)
    set(CPACK_DEBIAN_MPI_DESCRIPTION "The library through which Borax trains on several processes and machines.")
    set(CPACK_DEBIAN_MPI_PACKAGE_DEPENDS "borax (= ${PROJECT_VERSION})")
    if(MPI_C_LIBRARIES MATCHES "openmpi")
        set(CPACK_DEBIAN_MPI_PACKAGE_RECOMMENDS openmpi-bin)
    endif()
endif()

list(JOIN suggestions ", " CPACK_DEBIAN_MAIN_PACKAGE_SUGGESTS)

file(WRITE ${PROJECT_BINARY_DIR}/debian/triggers "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/debian/triggers)

include(CPack)

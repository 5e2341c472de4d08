package(default_visibility = ["//visibility:public"])

exports_files(["lib/libclblast.so"])

cc_library(
    name = "headers",
    hdrs = glob(["include/**"]),
    defines = ["CL_TARGET_OPENCL_VERSION=120"],
    includes = ["include"],
)

# The driver API, NVRTC, cuBLASLt and cuDNN, with no library to link.
cc_library(
    name = "headers",
    hdrs = glob([
        "cudnn/*.h",
        "include/*.h",
        "include/*.hpp",
        "include/crt/*",
        "include/nv/**",
    ]),
    includes = [
        "cudnn",
        "include",
    ],
    visibility = ["//visibility:public"],
)

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "xbyak",
    hdrs = glob(["include/xbyak/**"]),
    includes = ["include"],
)

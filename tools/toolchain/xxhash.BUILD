package(default_visibility = ["//visibility:public"])

cc_library(
    name = "xxhash",
    hdrs = ["xxhash.h"],
    includes = ["."],
)

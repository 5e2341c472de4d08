package(default_visibility = ["//visibility:public"])

exports_files(["LICENSE"])

cc_library(
    name = "xxhash",
    hdrs = ["xxhash.h"],
    includes = ["."],
)

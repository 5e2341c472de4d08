package(default_visibility = ["//visibility:public"])

cc_library(
    name = "doctest",
    hdrs = glob(["include/doctest/**"]),
    includes = ["include"],
)

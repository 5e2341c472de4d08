package(default_visibility = ["//visibility:public"])

cc_library(
    name = "nanobind",
    srcs = ["src/nb_combined.cpp"],
    copts = ["-fno-strict-aliasing"],
    includes = [
        "ext/robin_map/include",
        "include",
    ],
    linkstatic = True,
    tags = ["LINKABLE_MORE_THAN_ONCE"],
    textual_hdrs = glob([
        "ext/**/*.h",
        "include/**",
        "src/*",
    ]),
    deps = ["@cpython//:headers"],
)

load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")

package(default_visibility = ["//visibility:public"])

exports_files([
    "bin/patchelf",
    "bin/readelf",
    "lib/libdnnl.so",
    "lib/libhwy.so",
    "lib/libhwy_contrib.so",
])

# The compiler is named by absolute path instead of being staged into each
# sandbox. The path holds the lock file's hash, so cache keys still track it.
TOOL = "%{prefix}/bin/x86_64-conda-linux-gnu-"

SYSROOT = "%{prefix}/x86_64-conda-linux-gnu/sysroot"

cc_toolchain_config(
    name = "config",
    abi_libc_version = "2.28",
    abi_version = "gcc",
    builtin_sysroot = SYSROOT,
    compile_flags = [
        "-fvisibility=hidden",
        # Cheaper calls within and between libraries, of which a small op makes dozens.
        "-fno-plt",
        "-fno-semantic-interposition",
        # The compiler collects no garbage until it holds 1 GB.
        "--param=ggc-min-heapsize=1048576",
    ],
    compiler = "gcc",
    cpu = "k8",
    cxx_builtin_include_directories = [
        "%{gcc_dir}",
        SYSROOT,
    ],
    cxx_flags = [
        "-std=c++20",
        "-fvisibility-inlines-hidden",
    ],
    dbg_compile_flags = ["-g"],
    host_system_name = "local",
    link_flags = [
        # The default specs add the toolchain's lib/ to every RPATH.
        "-specs=%{gcc_dir}/builtin.specs",
        "-Wl,--exclude-libs,libstdc++.a",
        "-pthread",
    ],
    link_libs = [
        # cxx_compat.cc explains these two.
        "external/toolchain/oldest/libstdc++.so.6",
        "external/toolchain/libstdc++.a",
        "-lm",
    ],
    opt_compile_flags = [
        "-O2",
        "-DNDEBUG",
    ],
    supports_start_end_lib = False,
    target_libc = "glibc",
    target_system_name = "local",
    tool_paths = {
        name: TOOL + name
        for name in [
            "ar",
            "cpp",
            "gcc",
            "gcov",
            "ld",
            "nm",
            "objcopy",
            "objdump",
            "strip",
        ]
    } | {"llvm-cov": "/bin/false"},  # Required, but unused with GCC.
    toolchain_identifier = "conda-gcc",
    unfiltered_compile_flags = ["-fno-canonical-system-headers"],
)

filegroup(name = "empty")

filegroup(
    name = "libraries",
    srcs = [
        "libstdc++.a",
        "oldest/libstdc++.so.6",
    ],
)

cc_toolchain(
    name = "gcc",
    all_files = ":libraries",
    compiler_files = ":empty",
    dwp_files = ":empty",
    linker_files = ":libraries",
    objcopy_files = ":empty",
    strip_files = ":empty",
    toolchain_config = ":config",
)

toolchain(
    name = "cc_toolchain",
    target_compatible_with = [
        "@platforms//cpu:x86_64",
        "@platforms//os:linux",
    ],
    toolchain = ":gcc",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)

cc_library(
    name = "hwy_headers",
    hdrs = glob(["include/hwy/**"]),
    includes = ["include"],
)

cc_library(
    name = "dnnl_headers",
    hdrs = glob(["include/oneapi/**"]),
    includes = ["include"],
)

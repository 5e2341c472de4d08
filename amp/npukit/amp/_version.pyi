VERSION: str
CORE_VERSIONS: tuple[str, str]
TORCH_VERSION: str

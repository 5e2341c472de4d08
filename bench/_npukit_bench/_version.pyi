VERSION: str
CORE_VERSIONS: tuple[str, str]

# Describes the project to nengo-bones. It generates no file, and we do not depend on it.
project_name: NengoDL
pkg_name: nengo_dl
repo_name: nengo-dl/nengo-dl
license: mit

# Describes the project to nengo-bones. It generates no file, and we do not depend on it.
project_name: nengo_dl
pkg_name: nengo_dl
repo_name: nengo-dl/nengo-dl  # a required key; nothing reads it, as nothing is generated
license: mit

# Describes the project to nengo-bones. It generates no file, and we do not depend on it.
project_name: nengo_dl
pkg_name: nengo_dl
repo_name: nengo_dl  # with no owner's name before it, as the repository has no public host
license: mit

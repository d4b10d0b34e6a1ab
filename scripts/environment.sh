# Sourced by run and test: keeps the project installed in .venv. Says nothing on standard output, which may be audio.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
venv=$root/.venv

pip_install() {
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2 </dev/null
}

create_environment() {
  "$venv/bin/python" -m pip --version >/dev/null 2>&1 && return
  local python=${PYTHON:-python3}
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
    echo "vocoder needs Python 3.10 or later; set PYTHON to one" >&2
    exit 1
  fi
  "$python" -m venv --clear "$venv" >&2
}

# CUDA 13 needs driver 580, and compiles for no GPU before compute capability 7.5.
cuda_extra() {
  nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader |
    awk -F, '$1 + 0 < 580 || $2 + 0 < 7.5 { old = 1 } END { print old ? "cuda12" : "cuda" }'
}

# PyCUDA builds from source, so it needs the toolkit as well as a GPU.
install_cuda_if_possible() {
  nvidia-smi --list-gpus >/dev/null 2>&1 || return 0
  local PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin extra
  extra=$(cuda_extra) || extra=cuda12  # a driver too old to tell
  if ! command -v nvcc >/dev/null; then
    echo "The GPU will go unused: there is no CUDA toolkit. Install one, then delete $venv." >&2
  elif ! pip_install --editable "$root[$extra]"; then
    echo "The GPU will go unused: the $extra extra did not install. To try again, delete $venv." >&2
  fi
}

# Changes whenever an install would give something else.
fingerprint() {
  echo "$root" "${VOCODER_NO_KERNEL:-}"
  cat "$root"/{setup.cfg,setup.py,pyproject.toml} "$root"/kernels/{cpu,host}/* | cksum
  compgen -G "$root/vocoder/cpu/_kernel*.so" || true
  compgen -G "$root/vocoder/_host*.so" || true
}

# set_up NAME COMMAND: runs the command that installs NAME's packages, unless nothing has changed since it last ran.
set_up() {
  local stamp=$venv/$1.installed
  is_current() { [[ -x $venv/bin/python && -f $stamp && $(<"$stamp") == "$(fingerprint)" ]]; }
  is_current && return
  (
    if command -v flock >/dev/null; then flock 9 || true; fi  # first runs that start together take turns
    is_current && exit
    echo "Setting up $venv" >&2
    create_environment
    "$2"
    install_cuda_if_possible
    fingerprint >"$stamp"
  ) 9<"${BASH_SOURCE[0]}"
}

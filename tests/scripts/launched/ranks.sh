set -e
here=$(dirname "$0")
python "$here/ddp.py" 0 &
python "$here/ddp.py" 1
wait

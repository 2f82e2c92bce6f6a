#!/usr/bin/env bash
# Trains across two hosts, and compares the weights with those of one process. Needs root, iproute2 and make horovod.
#
# The hosts are network namespaces made here, joined by a veth pair and talking TCP. The second one has its own
# host name and /dev/shm, and an empty file system over the corpus and the run folder.
set -euo pipefail
bin=$(cd "$(dirname "$0")/../.venv/bin" && pwd)
work=$(mktemp -d) first=tickmt-a-$$ second=tickmt-b-$$
trap 'ip netns delete "$first"; ip netns delete "$second"; rm -rf "$work"' EXIT

ip netns add "$first"
ip netns add "$second"
ip link add wire netns "$first" type veth peer name wire netns "$second"
number=0
for host in "$first" "$second"; do
  ip -n "$host" address add "10.77.0.$((++number))/24" dev wire
  ip -n "$host" link set wire up
  ip -n "$host" link set lo up
done

# mpirun calls this in the place of ssh.
cat >"$work/enter" <<ENTER
#!/bin/sh
while [ "\$1" != 10.77.0.2 ]; do shift; done; shift
exec ip netns exec $second unshare --mount --uts sh -c \\
  "hostname second && mount -t tmpfs none /dev/shm && mount -t tmpfs none $work/private &&
   echo \\"The second host sees \\\$(ls -A $work/private | wc -l) files.\\" >&2 && \$*"
ENTER
chmod +x "$work/enter"

data=$work/private
"$bin/python" "$(dirname "$0")/demo_corpus.py" "$data"
"$bin/nmt" mkvoc --text "$data/train.en" --text "$data/train.de" --type bpe --n-words 500 --outvoc "$data/voc"
train=("$bin/nmt" train --config demo --train-src "$data/train.en" --train-dst "$data/train.de" --ivoc "$data/voc"
  --ovoc "$data/voc" --cache-dir "$data/cache" --hp "{'res_dropout': 0.1}" --optimizer sgd --learning-rate 0.1
  --decay-policy constant --precision float32 --update-batches 2 --dev-split 20)
across=(ip netns exec "$first" timeout 300 "$bin/mpirun" --allow-run-as-root --bind-to none -np 2
  --host "10.77.0.1,10.77.0.2" --prtemca plm_ssh_agent "$work/enter" --mca pml ob1 --mca btl "tcp,self")

"${train[@]}" --folder "$data/alone" --num-batches 30
"${across[@]}" "${train[@]}" --folder "$data/across" --num-batches 15 --mpi-provider horovod
"${across[@]}" "${train[@]}" --folder "$data/across" --num-batches 30 --mpi-provider mpi4py
echo "The second host sent $(ip netns exec "$second" cat /sys/class/net/wire/statistics/tx_bytes) bytes."
"$bin/python" - "$data"/{alone,across}/checkpoint/model-final.npz <<'PYTHON'
import sys
import numpy as np

alone, across = map(np.load, sys.argv[1:])
distance = max(np.abs(alone[name] - across[name]).max() for name in alone)
print(f"The weights differ by {distance:.1e} at most.")
sys.exit(int(not distance < 1e-4))
PYTHON

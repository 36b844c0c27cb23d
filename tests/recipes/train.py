"""Stands in for a training run: it notes its GPU, and fails if another process is training there."""

import fcntl
import os


def train(lr: float) -> float:
    mask = os.environ["CUDA_VISIBLE_DEVICES"]
    # Never closed: a real process keeps its memory on the GPU until it exits.
    gpu = os.open(f"gpu-{mask}.lock", os.O_WRONLY | os.O_CREAT)
    fcntl.lockf(gpu, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with open("trained", "a") as log:
        log.write(f"{os.getpid()} {mask}\n")
    return lr


if __name__ == "__main__":
    train(0.1)

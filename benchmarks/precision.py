"""Does mixed precision cost accuracy? The same episodic steps on CIFAR-FS in both, judged on validation classes.

fslib prepare cifar-fs
python benchmarks/precision.py
"""

import fslib

if __name__ == "__main__":
    s = fslib.settings("laptop", dataset="cifar-fs", recipe="paper", train_episodes=2000, split="val")
    for precision in ("float32", "auto"):
        model = fslib.train(s.but(precision=precision))
        print(f"precision={precision}: {fslib.evaluate(model)}, trained in {model.seconds:.0f} s")

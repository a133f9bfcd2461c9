"""What scanning adds to `auto` on images and sequences.

python forest/deep_scanning.py DATA [--sets NAME...] [--seeds N]
"""

import argparse
import time
from statistics import mean

from datasets import load

from streamtree.forest import DeepForestClassifier, WindowScanner

SHAPES = {"mnist_5k": (28, 28), "ucr_gunpoint": (150,)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--sets", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()

    print("| set | scanning | accuracy | range | CPU s |\n" + "| --- " * 5 + "|")
    for name in options.sets:
        split = load(name, options.data)
        shape = SHAPES[name]
        DeepForestClassifier(shape=shape).fit(split.X_train[:8], [0, 1] * 4)  # loads the kernels
        variants = {
            "none": {},
            "wrap-around": {"shape": shape},
            "plain": {"scanning": WindowScanner(shape, wrap=False)},
        }
        for variant, parameters in variants.items():
            scores = []
            seconds = []
            for seed in range(options.seeds):
                started = time.process_time()
                model = DeepForestClassifier(random_state=seed, **parameters)
                model.fit(split.X_train, split.y_train)
                seconds.append(time.process_time() - started)
                scores.append(100 * model.score(split.X_test, split.y_test))
            spread = f"{min(scores):.2f} to {max(scores):.2f}"
            print(f"| {name} | {variant} | {mean(scores):.2f} | {spread} | {mean(seconds):.1f} |", flush=True)


if __name__ == "__main__":
    main()

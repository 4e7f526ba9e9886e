"""The accuracy of SVMMMD, the SVM, and the published method."""

import numpy as np
import tasks
from reporting import print_header, print_row

import kta

MODELS = kta.SVM(), kta.SVMMMD(), kta.SVMMMD(class_shares="source")


def iter_label_shift_tasks(offset):
    for seed in range(3):
        for task in tasks.load_label_shift_tasks(seed):
            yield task._replace(Xt=task.Xt + offset * task.Xs.std(axis=0))


def print_mean_scores(name, task_list):
    scores = [
        [model.adapt(task.Xs, task.ys, task.Xt).score(task.Xt, task.yt) for model in MODELS]
        for task in task_list
    ]
    print_row([name, *(f"{100 * score:.1f}" for score in np.mean(scores, axis=0))])


if __name__ == "__main__":
    print_header(["Tasks", "`SVM`", "`SVMMMD`", '`class_shares="source"`'])
    print_mean_scores("The thesis's five class swaps", tasks.load_class_swap_tasks())
    print_mean_scores("Class priors change from 50:50 to 90:10", iter_label_shift_tasks(0))
    print_mean_scores(
        "The same, plus an offset of 0.1 standard deviations", iter_label_shift_tasks(0.1)
    )

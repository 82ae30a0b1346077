"""The search's devices, asked one question at a time."""

import numpy as np

from ascendjax.search.facts import facts_of
from ascendjax.search.scoring import Question, Scorer, Subject


def asking(base, setting):
    subject = Subject(facts_of(base, setting, {}).packed(), np.int32(list(vars(base).values())))
    scorer = Scorer.of(setting.mode, setting.soc)
    return lambda *boxes: scorer.ask([(subject, Question(*boxes))])()[0]

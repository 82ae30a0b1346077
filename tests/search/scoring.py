"""The search's scorer, given one request at a time."""

from ascendjax.search.scoring import ScoreRequest, pack_layer, scorer_for


def score_function(base, setting):
    """Return a function that gives the scores of some boxes of one layer."""
    layer = pack_layer(base, setting, pins={})
    scorer = scorer_for(setting.mode, setting.soc)

    def score(boxes, choices=None):
        wait_for_scores = scorer.submit([ScoreRequest(layer, boxes, choices)])
        (scores,) = wait_for_scores()
        return scores

    return score

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import eivppl as ev


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.skipif(not blas_threads(), reason="this BLAS has no threads to set")
def test_a_fit_uses_one_blas_thread_and_gives_the_others_back():
    seen = []

    class Watching(ev.Method):
        def run(self, problem, rng, progress):
            ev.ODR().fit(problem)
            seen.append(min(blas_threads()))
            raise KeyboardInterrupt

    data = {"x": np.arange(4.0), "y": [3.1, 4.8, 7.2, 8.9]}
    with threadpool_limits(2, user_api="blas"):
        with pytest.raises(KeyboardInterrupt):
            Watching().fit(ev.Problem("y ~ a + b*x", data, sx=0.1, sy=0.2))
        assert seen == [1]
        assert blas_threads() == {2}

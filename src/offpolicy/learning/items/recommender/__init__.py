"""The default recommender for demos alone, `nce-blend`: an NCE embedding, blended with counted links.

`learner.py` has the steps. The latest events are held out (`holdout.py`). On the rest an embedding is trained
(`annealing.py`) and links are counted (`counting.py`). Half of the held-out events choose the settings and
weigh the parts (`blending.py`), and the other half measure the ranking. Then training goes on with them all.
"""

"""Train item embeddings by collective noise-contrastive estimation (NCE; Zhang, Paquet and Hofmann, 2016).

An example is a pair of the current item and the next one, which is the action. Pairs come from one or two
domains: demonstrations ("demos", the paper's playlists) and a log with rewards (its radio).

`objectives.py` states what is maximised, `trainer.py` runs the epochs, and `kernel/` takes the steps.
`reward/` is a regression of the reward that takes the trained vectors as input.
"""

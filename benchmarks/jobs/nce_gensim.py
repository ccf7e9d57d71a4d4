"""Skip-gram with the same dimensions and negatives. It trains two pairs for each transition."""

import json
import time
from pathlib import Path

from gensim.models import Word2Vec

corpus = [line.split() for line in Path("playlists.txt").read_text().splitlines()]
model = Word2Vec(vector_size=32, sg=1, window=1, negative=30, sample=0, min_count=1, workers=1)
model.build_vocab(corpus)
model.syn1neg[:] = model.wv.vectors[::-1]  # first-touch page faults are not to be timed
sample, start = corpus[:10_000], time.process_time()
model.train(sample, total_examples=len(sample), epochs=1)
print(
    json.dumps({"per_cpu_second": 2 * sum(len(line) - 1 for line in sample) / (time.process_time() - start)})
)

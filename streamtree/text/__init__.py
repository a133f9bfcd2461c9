"""The text forest, its Tr-K features, and keyword extraction.

A text passes through three packages: `tokens` cuts it into words, `features` turns those into a row of
numbers, and `models` predicts a class from the row. If the user names a pretrained sentence encoder,
`encoders` also turns the whole text into a vector.

"The paper" here is that of Sun Yanxiong, Li Yeli and Bian Yuning. Its method, TRk-SW-RF, is a random forest
with two additions: Tr-K makes features from TextRank keywords and k-means, and SW selects and weights the
trees.
"""

from streamtree.text.classifier import TextForestClassifier
from streamtree.text.explanation import Explanation
from streamtree.text.keywords import extract_keywords
from streamtree.text.tokens.tokenizer import tokenize
from streamtree.text.trk import TrKVectorizer

__all__ = ["Explanation", "TextForestClassifier", "TrKVectorizer", "extract_keywords", "tokenize"]

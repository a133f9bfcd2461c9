"""Sort books by their blurbs, in English and Chinese, and show why each went to its shelf.

The blurbs were made up for this example. It needs the `text` extra.
"""

from streamtree.text import TextForestClassifier, extract_keywords

SHELVES = {
    "cookery": [
        "Forty loaves of bread for a home oven, with notes on flour, yeast and patience.",
        "Weeknight recipes for soups and stews that need one pot and an onion.",
        "A baker explains pastry: cold butter, a hot oven and very little sugar.",
        "Recipes from a small kitchen, where noodles, rice and pickles make every meal.",
        "How to roast, grill and season vegetables, with sauces for each dish.",
        "一百道家常菜谱，从米饭、面条到炖汤，厨房新手也能学会。",
        "面包和蛋糕的烘焙入门：面粉、黄油与烤箱的用法。",
    ],
    "astronomy": [
        "A guide to the night sky, and to the stars that a small telescope can show.",
        "How planets form from dust, and why their orbits stay nearly round.",
        "The life of a star, from a cold nebula to a black hole.",
        "Comets, eclipses and the moon: a year of observing from a city roof.",
        "Astronomers measure the distance to a galaxy and find the universe growing.",
        "用望远镜观测月球、行星和彗星，认识四季的星空。",
        "从恒星到黑洞，讲述银河与宇宙的演化。",
    ],
    "crime": [
        "A retired detective returns to the murder that ended her career.",
        "The only witness to a bank robbery lies to the police, and the thief knows it.",
        "An inspector has six suspects, one locked room and no weapon.",
        "A lawyer defends a killer whose alibi is too good to be true.",
        "Poison at a wedding: the detective finds a clue in the guest list.",
        "一桩密室谋杀案，侦探必须在天亮之前找到凶手。",
        "警察追查失踪的证人，线索却指向一位法官。",
    ],
}

NEW_BOOKS = [
    "Flat bread and spiced rice: recipes from my grandmother's kitchen.",
    "The police suspect an astronomer of murder, and the one witness has fled.",
    "孩子的第一本星空书：行星、恒星和宇宙。",
    "厨房里的Python：写程序整理菜谱和recipes。",
]

blurbs = [blurb for shelf in SHELVES.values() for blurb in shelf]
shelves = [name for name, shelf in SHELVES.items() for _ in shelf]
model = TextForestClassifier(random_state=0).fit(blurbs, shelves)

# A keyword is a word that stands out from the other texts, so the new books are set among the old.
keywords = extract_keywords(NEW_BOOKS + blurbs, top=3)
for blurb, found in zip(NEW_BOOKS, keywords, strict=False):
    print(blurb)
    print("keywords:", ", ".join(word for word, _ in found))
    print(model.explain(blurb, top=4), end="\n\n")

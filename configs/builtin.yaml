# The built-in model. `make builtin-model` writes these files and trains: see docs/builtin-model.md.
# apt-get install wamerican wordnet-base python3-django fonts-texgyre fonts-lmodern \
#   fonts-liberation2 fonts-stix fonts-sil-charis fonts-oldstandard fonts-ebgaramond \
#   fonts-crosextra-caladea fonts-crosextra-carlito fonts-linuxlibertine fonts-paratype \
#   fonts-open-sans fonts-roboto-unhinted fonts-roboto-slab fonts-lato fonts-courier-prime \
#   fonts-inconsolata fonts-sil-gentium-basic fonts-vollkorn fonts-cardo fonts-gnutypewriter \
#   fonts-go fonts-dejavu-core fonts-jetbrains-mono fonts-cabin fonts-yrsa-rasa
arch: document
alphabet: latin
fonts: fonts
corpus: # each is drawn as often as it is listed
  [
    docstrings.txt, docstrings.txt, docstrings.txt, glosses.txt, glosses.txt, glosses.txt,
    glosses.txt, forms.txt, forms.txt, forms.txt, translations.txt,
    /usr/share/dict/american-english,
  ]
degradation: document
language_model: yes
lengths: [3, 54]
samples: 49152
epochs: 8
val_samples: 500
batch_size: 24
optimizer: muon
lr: 0.005
weight_decay: 0.1
amp: yes
world_size: 2
workers: 0
register: none

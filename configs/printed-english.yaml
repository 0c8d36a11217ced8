# Scanned lines of printed English, learnt from generated lines alone. See docs/crnn.md.
# apt-get install wamerican fonts-urw-base35 fonts-liberation2 fonts-cmu
alphabet: ascii
corpus: [/usr/share/dict/american-english, /usr/share/common-licenses]
fonts:
  - /usr/share/fonts/opentype/urw-base35
  - /usr/share/fonts/truetype/liberation2
  - /usr/share/fonts/truetype/cmu/cmunti.ttf
  - /usr/share/fonts/truetype/cmu/cmunbx.ttf
  # A font is drawn as often as it is listed, and most print is in a face like these.
  - /usr/share/fonts/opentype/urw-base35/NimbusRoman-Regular.otf
  - /usr/share/fonts/truetype/liberation2/LiberationSerif-Regular.ttf
  - /usr/share/fonts/opentype/urw-base35/NimbusRoman-Regular.otf
  - /usr/share/fonts/truetype/liberation2/LiberationSerif-Regular.ttf
  - /usr/share/fonts/opentype/urw-base35/NimbusRoman-Regular.otf
  - /usr/share/fonts/truetype/liberation2/LiberationSerif-Regular.ttf
  - /usr/share/fonts/opentype/urw-base35/NimbusRoman-Regular.otf
  - /usr/share/fonts/truetype/liberation2/LiberationSerif-Regular.ttf
  - /usr/share/fonts/opentype/urw-base35/NimbusRoman-Regular.otf
  - /usr/share/fonts/truetype/liberation2/LiberationSerif-Regular.ttf
  - /usr/share/fonts/truetype/cmu/cmunrm.ttf
  - /usr/share/fonts/truetype/cmu/cmunrm.ttf
  - /usr/share/fonts/truetype/cmu/cmunrm.ttf
  - /usr/share/fonts/opentype/urw-base35/NimbusRoman-Italic.otf
  - /usr/share/fonts/opentype/urw-base35/NimbusSans-Regular.otf
degradation: scan
lengths: [6, 48]
samples: 16384
epochs: 8
val_samples: 400
batch_size: 16
world_size: 2
workers: 0
register: printed

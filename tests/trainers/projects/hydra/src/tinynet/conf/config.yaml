model:
  _target_: tinynet.model.Net
  width: 640
data: data/train.csv
checkpoints: checkpoints
steps: 300
save_every: 40
step_seconds: ${oc.decode:${oc.env:STEP_SECONDS}}

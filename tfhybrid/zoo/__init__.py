from tfhybrid.zoo.ude import UDE

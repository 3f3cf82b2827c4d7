"""Small networks that are trained from nothing: fasttext, cnn and bilstm."""

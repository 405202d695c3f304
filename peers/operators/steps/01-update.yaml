apiVersion: example.com/v1
kind: Site
metadata:
  name: shop
spec:
  page: Now open
  replicas: 2

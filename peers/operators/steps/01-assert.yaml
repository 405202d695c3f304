apiVersion: example.com/v1
kind: Site
metadata:
  name: shop
status:
  configMap: shop-0901368c
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-0901368c
data:
  index.html: Now open
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2

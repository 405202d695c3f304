apiVersion: example.com/v1
kind: Site
metadata:
  name: shop
status:
  configMap: shop-5bbcc826
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-5bbcc826
data:
  index.html: Opening soon
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 1
